"""The viewer's image logic, without Qt: geometry, previews, results and layer conversion."""
