"""No models: the tests of migrations give this app its history."""
