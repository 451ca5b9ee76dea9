"""Pure functions over runs. Nothing here touches a file or a framework."""
