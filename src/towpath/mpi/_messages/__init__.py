"""Point-to-point messages, by the host, IPC, direct and staged paths."""
