"""What the child is told where the user's code makes the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from k2sm import stack
from k2sm.check.references.native.provider import for_script, give_variables_values
from k2sm.meaning.era import Era
from k2sm.meaning.plan import Plan
from k2sm.usercode.builders import Recipe

UNDER_WRITERS_NAMES = "k2sm's loader ran the code that makes the model, with the names and defaults of {}."


@dataclass
class Maker:
    """A provider that makes the whole model, for code that the installed Keras would take otherwise."""

    recipe: Recipe
    era: Era

    def for_script(self) -> dict[str, Any]:
        return for_script(self)

    def __call__(self, keras: Any, namespace: dict[str, Any]) -> dict[str, Any]:
        give_variables_values()
        keras.backend.set_image_data_format(self.era.data_format)
        return {"": self.recipe.make(self.era)[0]}


def builder_for_script(plan: Plan) -> dict[str, Any]:
    builder, model = plan.source.builder, plan.source.model
    recipe = builder.recipe
    return {
        "expression": recipe.expression,
        "name": recipe.name,
        "config": recipe.saved and recipe.saved["config"],
        "inputs": [(one.layer.name, one.layer.config["shape"], one.layer.config["dtype"]) for one in model.inputs],
        "is_one_layer": builder.is_one_layer,
        "is_keyed": builder.is_one_layer and isinstance(model.calls[0].args[0], dict),
    }


def means_the_same_here(era: Era) -> bool:
    """Whether the installed Keras has the writer's names and defaults, so that a plain import of the code will do."""
    if era.data_format != "channels_last":
        return False
    if stack.is_reference_stack():
        return era.version >= (2, 3) if era.writer.is_standalone else era.tensorflow == 1
    return not era.writer.is_standalone and era.tensorflow == 2
