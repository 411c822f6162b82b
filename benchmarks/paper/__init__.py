"""The paper's method, on bases that are scripted or have a planted error."""
