"""Model files as TVM modules, each with its own framework as the reference.

`prepare_model` loads and imports a file, and `check_model` compiles it as `plan.make_plan` says.
Importing this package does not import TVM, since a command forks before it does so.
"""

from relaywatch.models.model import Permissions
from relaywatch.models.prepare import ModelRequest, PreparedModel, prepare_model
from relaywatch.models.watched_compile import check_model

__all__ = ["ModelRequest", "Permissions", "PreparedModel", "check_model", "prepare_model"]
