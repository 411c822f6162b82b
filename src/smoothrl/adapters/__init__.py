"""Other people's robots and input devices, as environments and sources of interventions."""
