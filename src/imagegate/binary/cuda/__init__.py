"""Reading device code: PTX and fatbins."""
