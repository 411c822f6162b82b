"""The dashboard's routes and pages."""
