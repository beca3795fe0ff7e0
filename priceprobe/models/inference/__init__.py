"""The numerical methods behind the models. None of them knows about prices or runs of a study."""
