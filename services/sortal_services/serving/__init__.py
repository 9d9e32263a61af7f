"""Submit texts and await scores. The worker, the commands, Python and the dashboard all serve through this."""
