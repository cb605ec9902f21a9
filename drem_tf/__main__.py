from drem_tf.cli.main import main

raise SystemExit(main())
