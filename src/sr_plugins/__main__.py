from sr_plugins.cli import main

raise SystemExit(main())
