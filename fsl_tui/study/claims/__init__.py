"""The paper's claims, each tested against a workspace's results."""
