"""Running a benchmark's cells on throwaway stacks."""
