"""Built-in simulations. Each is a package with an `env.py`, a `config.yaml` and any `base.py`."""

from smoothrl.config.tasks import register

register()
