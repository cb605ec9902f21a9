"""Apache Beam transforms and jobs over drem_tf.

Write `from beam import jobs`, as `import beam.jobs` would rebind the customary alias of `apache_beam`.
"""

import os

# Google's client libraries, which Beam imports, would otherwise probe for a cloud metadata server.
os.environ.setdefault("NO_GCE_CHECK", "true")
