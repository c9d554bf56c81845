"""Python function → typed IR → C or CUDA C. Nothing here touches a device."""
