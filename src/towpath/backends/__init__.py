"""The devices' basic calls: allocate, copy, load, launch, record and wait. Start with contract.py."""
