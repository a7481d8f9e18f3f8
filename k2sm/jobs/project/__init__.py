"""The project file, k2sm.yaml: many exports, each with its own models and options. Needs no TensorFlow."""

from k2sm.jobs.project.document import is_project_file
from k2sm.jobs.project.running import convert_project, inspect_project, verify_project

__all__ = ["convert_project", "inspect_project", "is_project_file", "verify_project"]
