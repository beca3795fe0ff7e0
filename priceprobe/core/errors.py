"""The errors that priceprobe raises. Every message names the value at fault and the mend."""


class InputError(ValueError):
    """Something passed in cannot be used. Every error about bad input is one of these."""


class DataError(InputError):
    """A file or table cannot be read as what it should hold."""


class MissingColumn(DataError):
    """A table lacks a column that was named."""


class ConfoundingError(DataError):
    """Allowing for a column that was left out of a fit clearly overturns its best price."""


class RepeatedAnswers(DataError):
    """The same people answered at several prices, and the fit cannot allow for that as it was asked."""


class LimitError(InputError):
    """The input is past one of the stated limits on size."""


class UnknownName(InputError):
    """No model, policy, kernel, column or option has this name."""


class NotRegistered(UnknownName):
    """Code of your own has to be stored or rebuilt, and `register` has not been told of it in this process."""


class UnknownVisitor(InputError):
    """An outcome was reported for a visitor who has had no offer. ``position`` is their place among the ids."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class ModelError(InputError):
    """A model, kernel or policy cannot do what it was asked, or broke the rules of its kind."""


class FormatError(InputError):
    """A file is not a saved model or study, or is from a later release."""


class StorageError(OSError, InputError):
    """An experiment's database is full, locked or out of reach. Repeating the call that raised this is safe."""


class NumericalError(FloatingPointError):
    """A computation failed, and there is no answer."""


class NumericalWarning(RuntimeWarning):
    """An iterative method ran out of work before it met its tolerance."""
