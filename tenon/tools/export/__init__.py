"""`tenon.export`: a folder that an embedded or web project can use with no Tenon."""

from tenon.tools.export.folder import export

__all__ = ["export"]
