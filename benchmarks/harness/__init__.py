"""Lists, runs and resumes experiments, and keeps their records."""
