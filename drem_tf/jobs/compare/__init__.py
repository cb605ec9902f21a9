"""`drem compare`: who competes, their stored training runs, and the tables. `job.compare` runs it all."""
