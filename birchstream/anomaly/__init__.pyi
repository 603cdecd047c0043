from .baseline import Baseline as Baseline
from .monitor import Monitor as Monitor
from .monitor import Verdict as Verdict
from .table import GROUPS as GROUPS
from .table import as_json as as_json
from .table import join_groups as join_groups
from .table import message as message
