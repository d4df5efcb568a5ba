from earmetrics.cli import main

raise SystemExit(main())
