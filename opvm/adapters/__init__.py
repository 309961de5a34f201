"""Other people's layouts: a module a public dataset to import, and in `trainers` a module a layout to export."""
