"""The properties that every distribution obeys, as a kit to run on your own families."""

from tensordist.testing._check import LAWS, check_distribution
from tensordist.testing._report import Outcome, Report
from tensordist.testing._scipy import to_scipy

__all__ = ["LAWS", "Outcome", "Report", "check_distribution", "to_scipy"]
