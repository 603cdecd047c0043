from .delivery import Delivery as Delivery
from .feedback import Feedback as Feedback
from .mutes import Mute as Mute
from .targets import Target as Target
