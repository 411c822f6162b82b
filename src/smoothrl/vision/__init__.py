"""Images, and the frozen models that read them."""
