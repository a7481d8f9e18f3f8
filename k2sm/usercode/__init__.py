"""The user's own modules, run under the names of the writer's era."""
