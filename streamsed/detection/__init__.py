"""From samples to events: features, model folders, engines, the tracker."""
