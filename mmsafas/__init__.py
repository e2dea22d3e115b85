"""Face anti-spoofing that generalizes to unseen cameras.

Importing the package has no side effects: torch and the mm packages load with their first user.
"""

__version__ = "0.2.0"


def register_models() -> None:
    """Register the shipped configs with mmpretrain's ``list_models`` and ``get_model``."""
    from mmpretrain.apis import ModelHub

    from mmsafas.config.shipped import SHIPPED

    if not ModelHub.has("mmsafas_safas_ocim"):
        ModelHub.register_model_index(SHIPPED / "model-index.yml")
