"""What learns: a backbone, the method that trains it, and the head that answers queries."""
