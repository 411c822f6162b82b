"""Roles in processes of their own, on the wall clock."""
