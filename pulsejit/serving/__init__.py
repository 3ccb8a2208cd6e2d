"""Serving many streams: from threads with `Front`, and from Ray actors with `Cluster`."""

from pulsejit.serving.cluster import Cluster, RemoteStream
from pulsejit.serving.front import Front

__all__ = ["Cluster", "Front", "RemoteStream"]
