"""Carries out a plan: a worker for each device keeps tiles in slots, and submits their copies and steps."""
