"""`drem compare`: the learners, their stored training runs, and the tables. `job.compare` runs it all."""
