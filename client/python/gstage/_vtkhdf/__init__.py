"""Steps as VTKHDF: a file for each step of each mesh, and ParaView's lists of those files.

docs/vtkhdf.md says what the files hold. The formats are those of VTKHDF 1.0, which every ParaView
from 5.11 on reads.
"""

from .sink import VtkhdfSink

__all__ = ["VtkhdfSink"]
