"""Who does a command-line batch's rows."""
