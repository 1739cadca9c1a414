from tfface.cli.main import main

raise SystemExit(main())
