"""Recording operations once, to replay them as one."""
