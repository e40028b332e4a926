"""The congestion lab: stock Mosquitto and ours, on the same load, behind the same shaped links."""


class LabError(Exception):
    """A failure whose message tells the user all that they need."""
