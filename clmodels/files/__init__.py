"""Reading text and YAML files, and writing files safely."""
