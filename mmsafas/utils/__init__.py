"""Files, processes, devices and other infrastructure."""
