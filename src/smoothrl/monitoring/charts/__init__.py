"""Every chart of the report and of the dashboard, drawn as HTML by one renderer."""
