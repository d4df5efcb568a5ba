"""What every layer needs: precision, statistics, plotting and files."""
