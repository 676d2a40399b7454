"""What the commands' views share: tables, charts, the page shell and escaping."""
