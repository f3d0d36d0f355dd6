from blackbox_mcts.app.cli import main

raise SystemExit(main())
