"""The science: data, episodes, networks and statistics. No SQL and no terminal."""
