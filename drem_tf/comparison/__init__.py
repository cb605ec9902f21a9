"""The parts of `drem compare`: who competes, their stored training runs, and the tables."""
