"""What people look at: HTML pages, the demo and its drawings, and the doctor's findings."""
