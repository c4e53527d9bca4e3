"""The agent, which runs inside the watched program and hooks into torch."""
