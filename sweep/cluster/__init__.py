"""A cluster from `ray up`, as the laptop sees it. docs/cluster.md describes it.

All goes over ssh, or to the bucket once the head is gone. Ray is imported only on the head, in a
child process or by `ray up`: a local sweep must be free to set Ray's variables before its import.
"""

from sweep.cluster.cluster import Cluster
from sweep.cluster.discovery import copy_results, find_cluster
from sweep.cluster.existing_ray import Ray, find_ray
from sweep.cluster.unfinished import unfinished_elsewhere

__all__ = ["Cluster", "Ray", "copy_results", "find_cluster", "find_ray", "unfinished_elsewhere"]
