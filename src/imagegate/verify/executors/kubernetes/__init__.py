"""Running stages as Jobs on a Kubernetes cluster. Start at `executor`. Only `api` needs the optional client."""
